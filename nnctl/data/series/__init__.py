"""Time series: a source's rows as steps in time, and those as windows or as whole series."""
