"""The TFLite and circle file formats: their schemas, their bytes and their operators."""
