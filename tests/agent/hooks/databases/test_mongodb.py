"""PyMongo and Motor, against a real MongoDB that no replay may reach."""

import socketserver
import threading
import urllib.parse
from pathlib import Path

import certifi
import dns.message
import dns.rrset
import pymongo
import pytest

from tests.redact.searching import assert_absent, everything
from tests.support.databases import assert_each_edit_diverges, faithful

pytestmark = pytest.mark.slow


def test_the_clients_behave_as_they_do_unrecorded(project, mongodb):
    project.agent("""
        import asyncio, datetime, uuid, bson, pymongo
        import otel_agent_replay as otr
        from motor.motor_asyncio import AsyncIOMotorClient
        from pymongo import errors
        URL = os.environ["DATABASE_URL"]

        def attempt(action):
            try:
                print(action())
            except errors.PyMongoError as error:
                print(type(error), getattr(error, "code", None), error.timeout)

        with pymongo.MongoClient(URL.replace("Set=shop", "Set=absent"), serverSelectionTimeoutMS=10) as absent:
            attempt(absent.shop.item.find_one)
        with pymongo.MongoClient(URL + "&authSource=other") as stranger:
            attempt(stranger.shop.item.find_one)
        client = pymongo.MongoClient(URL, uuidRepresentation="standard", compressors="zlib", appname="agent")
        items = client.shop.item
        print(client.admin.command("ping")["ok"], items.drop(), items.create_index("n", unique=True))
        kinds = {
            "price": bson.Decimal128("1.50"), "added": datetime.datetime(2025, 1, 2), "key": uuid.UUID(int=1),
            "photo": b"\\xff", "large": bson.Int64(1), "pattern": bson.Regex("a", "i"), "at": bson.Timestamp(1, 2),
            "owner": bson.DBRef("user", 1), "weight": 1.0, "least": bson.MinKey(), "nested": {"a": 1, "_id": 2},
        }
        ids = items.insert_many([{"n": n, **kinds} for n in range(9)]).inserted_ids
        print(items.find_one(ids[3], {"_id": False}), [item["_id"] for item in items.find(batch_size=4)] == ids)
        with items.find({}, {"_id": False, "n": True}, batch_size=2).sort("n", -1) as unfinished:
            print(next(unfinished))
        print([*items.aggregate([{"$group": {"_id": {"$mod": ["$n", 3]}}}, {"$sort": {"_id": 1}}], batchSize=1)])
        changes = [pymongo.UpdateMany({}, {"$inc": {"seen": 1}}), pymongo.DeleteOne({"n": 8})]
        changes.append(pymongo.InsertOne({"n": 9}))
        print(items.bulk_write(changes).modified_count, items.count_documents({}), items.distinct("seen"))
        print(client.bulk_write([pymongo.InsertOne({"n": 10}, namespace="shop.item")]).inserted_count)
        attempt(lambda: items.insert_one({"n": 1}))
        attempt(lambda: items.insert_many([{"n": 1}, {"n": 11}], ordered=False))
        attempt(lambda: items.find_one({"$nonsense": 1}))
        client.shop.get_collection("log", write_concern=pymongo.WriteConcern(w=0)).insert_one({})
        with client.start_session() as session, pymongo.timeout(30):
            session.with_transaction(lambda _: items.update_one({"n": 1}, {"$set": {"seen": 5}}, session=session))
            with session.start_transaction():
                items.delete_many({}, session=session)
                session.abort_transaction()
            print(items.find_one({"n": 1}, session=session)["seen"])
        hang_up = {"failCommands": ["find"], "closeConnection": True, "appName": "agent"}
        for times in (1, 2):  # A read is retried once.
            client.admin.command("configureFailPoint", "failCommand", mode={"times": times}, data=hang_up)
            attempt(lambda: items.find_one({"n": 2})["n"])

        @otr.tool
        def add(n):
            return items.insert_one({"n": n, "ref": bson.ObjectId()}), items.find_one({"n": n})

        result, item = add(20)
        print(result.inserted_id == item["_id"], type(item["ref"]))
        attempt(lambda: add(20))
        client.close()

        async def main():
            async with pymongo.AsyncMongoClient(URL) as client:
                items = client.shop.item
                print(await asyncio.gather(*(items.count_documents({"n": {"$gt": n}}) for n in range(3))))
                async with client.start_session() as session, await session.start_transaction():
                    await items.insert_one({"n": 30}, session=session)
                print([item["n"] async for item in items.find({"n": {"$gt": 8}}, batch_size=2).sort("n")])
            items = AsyncIOMotorClient(URL).shop.item
            await items.insert_one({"n": 31})
            print(await asyncio.gather(*(items.find({"n": n}, {"_id": False}).to_list() for n in (30, 31))))

        asyncio.run(main())
    """)
    faithful(project, server=mongodb, replay=("--isolation", "guard"))


def test_secrets_are_redacted_and_changed_code_diverges_without_reaching_the_server(project, mongodb):
    project.agent("""
        import bson, pymongo, threading
        import otel_agent_replay as otr
        logins = pymongo.MongoClient(os.environ["DATABASE_URL"], heartbeatFrequencyMS=500).shop.login
        otr.instrument()
        print(bson.ObjectId(), logins.insert_one({"name": "ada", "password": "kiwi1"}).inserted_id)
        logins.update_one({"name": "eve"}, {"$set": {"account.api_key": "kiwi2"}})
        print([login["_id"] for login in logins.find({"age": None}).sort([("name", 1), ("age", 1)])])
        print(any("pymongo" in thread.name for thread in threading.enumerate()), file=sys.stderr)
    """)
    with pymongo.MongoClient(mongodb.url) as client:
        client.shop.login.insert_one({"name": "eve", "password": "kiwi0", "keys": [{"api_key": "kiwi3"}]})
    recorded = project.run("python", "agent.py")
    assert_absent(["kiwi"], everything(project.store))
    steps = [step["name"] for step in project.sql("select name from steps order by index")]
    assert steps == ["CONNECT (set-up)", "insert login", "update login", "find login"]
    with mongodb.unreached():
        replayed = project.replay()
        assert (replayed.stdout, replayed.report["verdict"]) == (recorded.stdout, "identical")
        assert "True\n" in recorded.stderr
        assert "False\n" in replayed.stderr
        edits = [
            ('"ada"', '"bob"'),
            ('{"age": None}', '{"age": 1}'),
            ('("name", 1), ("age", 1)', '("age", 1), ("name", 1)'),
        ]
        assert_each_edit_diverges(project, edits)


def test_a_hosted_cluster_replays_without_its_name_server_and_its_certificates(project, mongodb, tmp_path):
    records = {"SRV": f"0 0 {urllib.parse.urlsplit(mongodb.url).port} first.shop.test.", "TXT": "replicaSet=shop"}

    class NameServer(socketserver.DatagramRequestHandler):
        def handle(self):
            response = dns.message.make_response(dns.message.from_wire(self.packet))
            name, kind = response.question[0].name, response.question[0].rdtype
            response.answer.append(dns.rrset.from_text(name, 60, "IN", kind, records[kind.name]))
            self.wfile.write(response.to_wire())

    project.agent("""
        import dns.resolver, pymongo, pymysql, socket
        dns.resolver.default_resolver = resolver = dns.resolver.Resolver(configure=False)
        resolver.nameservers, resolver.port = ["127.0.0.1"], int(os.environ["DNS_PORT"])
        look_up = socket.getaddrinfo
        socket.getaddrinfo = lambda _, *args, **kwargs: look_up("127.0.0.1", *args, **kwargs)

        pymongo.MongoClient(os.environ["DATABASE_URL"], tlsCAFile=os.environ["CA_FILE"], connect=False)
        pymysql.connect(ssl_ca=os.environ["CA_FILE"], defer_connect=True)
        client = pymongo.MongoClient("mongodb+srv://cluster.shop.test/?tls=false")
        print(client.shop.absent.count_documents({}), client.options.replica_set_name)
    """)
    authority = tmp_path / "authority.pem"
    authority.write_bytes(Path(certifi.where()).read_bytes())
    with socketserver.UDPServer(("127.0.0.1", 0), NameServer) as server:
        project.env |= {"DNS_PORT": str(server.server_address[1]), "CA_FILE": str(authority)}
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        project.record()
        server.shutdown()
    authority.unlink()
    replayed = project.replay()
    assert (replayed.stdout, replayed.report["verdict"]) == ("0 shop\n", "identical")
