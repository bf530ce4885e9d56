"""Speed and accuracy scripts. Run each as ``python -m benchmarks.NAME``; asv runs `suite`."""
