"""From a call's arrays to launches on a device."""
