"""Test-time methods. Each is one subclass of `base.Method` and one file in `configs/method`."""
