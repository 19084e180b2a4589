"""Give a decoder a key-value cache of fixed length, and entry points to fill and to read it."""

from lowerpy.passes.decoder.passes import FIX_CACHE as FIX_CACHE, JOIN_ENTRIES as JOIN_ENTRIES
