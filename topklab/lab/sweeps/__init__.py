"""The datacenter, landscape and heuristics studies: what each one measures, and what it concludes."""
