"""The ranked SVM."""
