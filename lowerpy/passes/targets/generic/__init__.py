"""Any reader of circle or TFLite files."""
