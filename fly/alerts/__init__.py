"""The event feed behind fly_watch, and the alerts that send its events to the operator's webhook."""
