"""The exact GP along one ordered column, by a Kalman filter and smoother."""
