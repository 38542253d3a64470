"""How a call is put to the owner: the same lines for every door. None of it is in the governor."""
