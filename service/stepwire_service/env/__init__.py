"""What an author uses to write an environment. Import it from `stepwire_service`."""
