"""Event-based health records: file readers, study designs and feature encoding."""
