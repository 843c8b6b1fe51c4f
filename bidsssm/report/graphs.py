from bidsssm.core.blocks import GraphView


def draw_graph(block: GraphView) -> str:
    raise NotImplementedError
