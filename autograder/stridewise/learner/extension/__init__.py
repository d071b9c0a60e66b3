"""The extension of the JupyterLab that `start` opens: plain JavaScript, and one request handler."""
