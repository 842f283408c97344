import argparse

from tests.support import provider

parser = argparse.ArgumentParser(description=provider.__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
parser.add_argument("--port", type=int, default=0)
server = provider.Provider(parser.parse_args().port)
print(server.url, flush=True)
server.serve_forever()
