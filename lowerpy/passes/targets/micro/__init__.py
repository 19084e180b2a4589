"""TFLite Micro, and the forms that Vela maps to an Ethos-U."""
