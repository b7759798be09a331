"""Test a suite: what it covers, which faults it would miss, and which cases are weak."""
