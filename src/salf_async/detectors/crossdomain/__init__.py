"""`crossdomain`: text and repost-tree features, with a domain-invariant representation."""
