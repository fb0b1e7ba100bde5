"""The shard format of generated sets: encoding, writing, reading and verifying."""
