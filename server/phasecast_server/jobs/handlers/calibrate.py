"""The worker's step of a `calibrate` job: fitting a calibration to the captures."""

from phasecast.calibration.fitter import STEPS
from phasecast.calibration.procedure import CHECKPOINT_EVERY, calibrate
from phasecast.optics.bench import Bench
from phasecast_server.jobs.context import JobContext
from phasecast_server.jobs.options import CalibrateOptions
from phasecast_server.jobs.progress import ProgressReporter
from phasecast_server.storage.repositories.calibrations import CalibrationRepository
from phasecast_server.storage.repositories.jobs import Job


def run(job: Job, context: JobContext) -> None:
    """Fit and store the calibration. A fit that is not accepted is stored too, for its report."""
    options = CalibrateOptions.from_job(job)
    with context.open_local_copy(job.prefix) as job_directory:
        progress = ProgressReporter(context.board, job, STEPS, CHECKPOINT_EVERY, job_directory)
        (fit,) = calibrate(
            Bench.parse(options.bench),
            None,
            job_directory,
            wavelength_nm=options.wavelength_nm,
            sign=options.sign,
            device=context.device,
            report=lambda step, psnr_db: progress(step, 10 ** (-psnr_db / 10), psnr_db),
            checkpoints=job_directory,
        ).fits
    with context.store.begin_exclusive() as connection:
        version = CalibrationRepository(context.store).add(options.display, fit, connection)
        context.board.advance(job, connection, state="activating", result={"version": version})
