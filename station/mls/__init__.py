"""The public half of RFC 9420 (MLS), for cipher suite 1.

Enough to follow a group from outside: parse its handshake messages, verify their signatures and
keep the ratchet tree, the transcript hash and the epoch. Nothing here touches a secret, so
membership tags, confirmation tags and encrypted path secrets are carried but not checked.
"""
