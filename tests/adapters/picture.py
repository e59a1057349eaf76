"""An environment whose task is an image."""

import base64

from stepwire_service import Attachment, Env, Outcome

PIXEL = (
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk"
    "+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="
)


class Picture(Env):
    """Shows one pixel."""

    name = "picture"

    def reset(self):
        image = Attachment("pixel", "image/png", base64.b64decode(PIXEL))
        return Outcome("What is this?", attachments=[image])

    def respond(self, text):
        return Outcome("Thank you.", terminated=True)
