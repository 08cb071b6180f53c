import asyncio
import contextlib

from cordwood.platform.tasks import RETRY_SECONDS, BackgroundTasks


async def test_a_task_whose_cancellation_a_library_undid_is_cancelled_again():
    async def work():
        with contextlib.suppress(asyncio.CancelledError):
            await asyncio.Event().wait()
        asyncio.current_task().uncancel()
        await asyncio.Event().wait()

    tasks = BackgroundTasks()
    task = tasks.start(work())
    await asyncio.sleep(0)
    await asyncio.wait_for(tasks.cancel(), 30)
    assert task.cancelled()


async def test_a_task_that_is_cleaning_up_may_finish():
    finished = []

    async def work():
        try:
            await asyncio.Event().wait()
        finally:
            await asyncio.sleep(RETRY_SECONDS * 2)
            finished.append(True)

    tasks = BackgroundTasks()
    tasks.start(work())
    await asyncio.sleep(0)
    await tasks.cancel()
    assert finished
