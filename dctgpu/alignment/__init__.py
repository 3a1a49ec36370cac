"""The learned aligner and its features.

`ProfileStore` embeds sequences and runs `AlignerModel` on them, which gives each residue a row of
a profile (see `layout`). `PairwiseAligner` aligns and scores pairs of regions of those profiles.
The scoring constants are in `parameters`.
"""
