"""Reading one scan against the controls: whether it is abnormal, and where."""
