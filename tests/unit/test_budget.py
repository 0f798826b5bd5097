import asyncio

from crawler.memory.limit import Budget


def test_bodies_and_results_wait_for_room_and_never_for_each_other():
    async def scenario():
        budget, passed = Budget(100), []

        async def body(claim):
            await budget.room_for_body(claim)
            budget.hold_body(claim, 60)
            passed.append(claim)

        bodies = [asyncio.create_task(body(claim)) for claim in range(4)]
        await asyncio.sleep(0)
        assert passed == [0, 1]
        await budget.room_for_results()  # no commit is coming, so it must not wait
        budget.hold_result(0, 200)
        callback = asyncio.create_task(budget.room_for_results())
        await asyncio.sleep(0)
        assert (passed, callback.done()) == ([0, 1], False)
        budget.commit(200)
        await callback
        assert passed == [0, 1, 2]
        budget.hold_result(1, 0)
        await asyncio.gather(*bodies)

    asyncio.run(scenario())
