"""The datacenter study."""
