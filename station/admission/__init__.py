"""Who gets the Station's attention, and when: slots, buckets and caps. Knows nothing of Realms."""
