"""The forms in which a run is reported. An agent's text is only ever text in them."""
