"""An outside backend's export, compared with what the sensors gave."""
