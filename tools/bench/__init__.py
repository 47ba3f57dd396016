"""The engines that the benchmark times beside Pumice, and its tables and chart."""
