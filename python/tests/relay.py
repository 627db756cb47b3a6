"""`relay.py TARGET ADDRESS [OLD NEW]` passes connections on, with OLD replaced in the replies."""

import asyncio
import sys


async def carry(reader, writer, old=b"", new=b""):
    while data := await reader.read(1 << 16):
        writer.write(data.replace(old, new))
        await writer.drain()
    writer.close()


async def main(target, address, *change):
    async def join(reader, writer):
        far_reader, far_writer = await asyncio.open_connection(*target.split(":"))
        replies = carry(far_reader, writer, *map(str.encode, change))
        await asyncio.gather(carry(reader, far_writer), replies, return_exceptions=True)

    server = await asyncio.start_server(join, *address.split(":"))
    print("{}:{}".format(*server.sockets[0].getsockname()), flush=True)
    await server.serve_forever()


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
