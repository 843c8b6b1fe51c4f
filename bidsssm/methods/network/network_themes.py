"""The figures of a manuscript on networks, which follow the paper's."""

from bidsssm.report.themes import Theme

GRAPHS = Theme(3, "The sparse networks")
STRUCTURE = Theme(6.1, "Adjacency matrices")
COMPOSITES = Theme(6.2, "Connections in the bootstrap")
