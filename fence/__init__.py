"""Good Fences: lend an AI agent a live object, under rules that it cannot get round."""
