"""Size limits for an upload of health records."""

MAX_FILES = 1_000
MAX_UNPACKED_BYTES = 16 * 2**30
# Decompression bomb guard: reject output that exceeds both this size and this ratio. Typical records compress 10:1.
EXPANSION_CHECK_BYTES, MAX_EXPANSION_RATIO = 2**30, 200
MAX_EVENTS = 30_000_000
MAX_SPELLINGS = 1_000_000
