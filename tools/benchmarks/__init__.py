"""What `tools/bench` measures. docs/performance.md has the method and the current figures."""
