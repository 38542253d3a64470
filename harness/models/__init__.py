"""One interface to a model, at any OpenAI-compatible endpoint or embedded."""
