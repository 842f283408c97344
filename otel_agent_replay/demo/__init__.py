"""`otr demo`: a refund agent, a stand-in for its model and its shop, and the story of one bad run."""
