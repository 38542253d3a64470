"""Webkeys and macaroons. Nothing here does I/O."""
