"""`plot`: computes what each figure shows, and has `dctgpu.plots` draw it.

matplotlib is imported only when one of these functions is called.
"""

from dctgpu.commands.plot.alignment import plot_alignment
from dctgpu.commands.plot.contacts import plot_contacts
from dctgpu.commands.plot.hits import plot_hits

__all__ = ["plot_alignment", "plot_contacts", "plot_hits"]
