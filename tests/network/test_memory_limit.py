import asyncio

from crawler.memory.limit import MemoryLimit


def test_bodies_and_results_wait_for_room_and_never_for_each_other():
    async def scenario():
        memory, passed = MemoryLimit(100), []

        async def body(claim):
            await memory.room_for_body(claim)
            memory.hold_body(claim, 60)
            passed.append(claim)

        bodies = [asyncio.create_task(body(claim)) for claim in range(4)]
        await asyncio.sleep(0)
        assert passed == [0, 1]
        await memory.room_for_results()  # no commit is coming, so it must not wait
        memory.hold_result(0, 200)
        callback = asyncio.create_task(memory.room_for_results())
        await asyncio.sleep(0)
        assert (passed, callback.done()) == ([0, 1], False)
        memory.commit(200)
        await callback
        assert passed == [0, 1, 2]
        memory.hold_result(1, 0)
        await asyncio.gather(*bodies)

    asyncio.run(scenario())
