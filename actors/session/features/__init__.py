"""What a thread does besides taking turns. Each feature has the interface of `feature.py`."""
