"""A simulated patient in a bed. It knows nothing of tools, observations or rewards.

`casemix` makes a `Case`, and `admission.admit` puts it in a `Bed`, which keeps the clock. Functions
in `prescribing`, `labs`, `findings` and `procedures` act on a bed, `safety` counts the harm, and
`prognosis` says how it ends. Beds share no state, so a unit is a list of them on one clock.
"""
