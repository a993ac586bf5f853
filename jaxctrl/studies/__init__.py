"""The experiments of the demo, each defined once and shared with notebooks and benchmarks."""
