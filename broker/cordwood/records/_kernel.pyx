# cython: language_level=3, boundscheck=False, wraparound=False, cdivision=True, auto_pickle=False
"""The inner loops over uncompressed batches. `twin` holds the same in plain Python, with their docs.

Input may be hostile: every length is checked against its buffer before it is followed.
"""

include "kernel/format.pxi"
include "kernel/segments.pxi"
include "kernel/admission.pxi"
include "kernel/rows.pxi"
include "kernel/packing.pxi"
include "kernel/key_table.pxi"
include "kernel/sieve.pxi"
