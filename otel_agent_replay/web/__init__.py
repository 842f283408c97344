"""`otr ui`: server-rendered pages over a store. They only read, and never start code."""
