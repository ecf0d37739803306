"""Timings and other measurements that are too slow or too noisy for tests."""
