"""Giving the model the pixels that training gave it. `inputs.read_inputs` is the way in."""
