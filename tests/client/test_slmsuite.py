"""Tests of slmsuite's classes with mock vendor SDKs. `.ci/packages` installs and runs them."""

import codecs
from types import SimpleNamespace
from unittest.mock import MagicMock

import numpy as np
import pytest

from phasecast_client import ClientError, Frame
from phasecast_client.cameras import open_camera
from phasecast_client.panels.options import PanelOptions
from phasecast_client.panels.output import PanelPipeline
from phasecast_client.screens import open_screen

pytest.importorskip("slmsuite")
pytestmark = pytest.mark.filterwarnings("ignore:.* not installed")

RAMP = np.tile(np.arange(256, dtype=np.uint8), (1, 2, 1))


def show_frame(screen, levels=RAMP, wavelength_nm=532):
    frame = Frame(1, levels, 8, "ideal", (wavelength_nm,))
    (page,) = PanelPipeline(PanelOptions(), screen.traits).make_pages(frame)
    screen.show(page)


class MockSantecSdk:
    """SLMFunc.dll for one controller of 256 x 2 pixels. `calls` names the functions called."""

    USHORT = np.ctypeslib.as_ctypes_type(np.uint16)

    def __init__(self):
        self.SLM_STATUS_DICT = {0: ("SLM_OK", ""), 1: ("SLM_NG", "")}
        self.SLM_DRIVEBOARD_ERROR = {}
        self.SLM_OPTIONBOARD_ERROR = {}
        self.calls = []
        self.wavelength_nm = 532
        self.read_status = 0

    def __getattr__(self, name):
        return lambda *_: self.calls.append(name) or 0

    def SLM_Ctrl_ReadWL(self, _, wavelength_nm, phase_centi_pi):
        wavelength_nm.value = self.wavelength_nm
        phase_centi_pi.value = 200
        return self.read_status

    def SLM_Disp_Info2(self, _, width, height, name):
        width.value = 256
        height.value = 2
        name.value = b"LCOS-SLM,maker,product,serial"
        return 0


@pytest.fixture
def santec_sdk(monkeypatch):
    sdk = MockSantecSdk()
    monkeypatch.setattr("slmsuite.hardware.slms.santec.slm_funcs", sdk)

    def find_codec(name):  # slmsuite decodes with a codec that only Windows has.
        return codecs.lookup("ascii") if name == "mbcs" else None

    codecs.register(find_codec)
    yield sdk
    codecs.unregister(find_codec)
    assert not {"SLM_Ctrl_WriteWL", "SLM_Ctrl_WriteAW"} & set(sdk.calls)
    assert sdk.calls[-1] == "SLM_Ctrl_Close"


@pytest.mark.parametrize(
    ("stored_nm", "query"), [(532, ""), (1001, "?slm_number=1"), (1550, "?wav_um=1.553")]
)
def test_opening_santec_preserves_stored_wavelength(santec_sdk, stored_nm, query):
    santec_sdk.wavelength_nm = stored_nm
    screen = open_screen(f"slmsuite:santec.Santec{query}")
    show_frame(screen, wavelength_nm=stored_nm)
    assert screen.slm.display[0, 64] == 256
    with pytest.raises(ClientError, match=f"is set for {stored_nm} nm"):
        show_frame(screen, wavelength_nm=633)
    screen.close()


@pytest.mark.parametrize("key", ["wav_um", "wav_design_um"])
def test_santec_option_for_another_wavelength_is_rejected(santec_sdk, key):
    with pytest.raises(ClientError, match="stored phase table is for 532 nm"):
        open_screen(f"slmsuite:santec.Santec?{key}=1.064")


def test_santec_whose_wavelength_cannot_be_read_is_not_opened(santec_sdk):
    santec_sdk.read_status = 1
    with pytest.raises(ClientError, match="SLM_NG"):
        open_screen("slmsuite:santec.Santec")
    assert "SLM_Ctrl_WriteVI" not in santec_sdk.calls


def test_holoeye_requires_explicit_wavelength(monkeypatch):
    device = MagicMock()
    device.width_px.return_value = 256
    device.height_px.return_value = 2
    device.pixelsize_um.return_value = 8
    sdk = SimpleNamespace(SDK=MagicMock(), SLM=SimpleNamespace(Init=lambda **_: device))
    monkeypatch.setattr("slmsuite.hardware.slms.holoeye.HEDS", sdk)
    monkeypatch.setattr("slmsuite.hardware.slms.holoeye.Holoeye._handle_error", MagicMock())
    with pytest.raises(ClientError, match="wav_um"):
        open_screen("slmsuite:holoeye.Holoeye")
    screen = open_screen("slmsuite:holoeye.Holoeye?wav_um=0.532")
    device.setWavelength.assert_called_once_with(532)
    with pytest.raises(ClientError, match="is set for 532 nm"):
        show_frame(screen, wavelength_nm=633)


def test_meadowlark_is_not_opened_without_a_lut_file():
    with pytest.raises(ClientError, match="lut_path"):
        open_screen("slmsuite:meadowlark.Meadowlark")


def test_plm_without_preset_uses_non_uniform_levels(monkeypatch):
    from slmsuite.hardware.slms import screenmirrored, texasinstruments

    display = SimpleNamespace(get_screens=lambda: [SimpleNamespace(width=1920, height=1080)])
    monkeypatch.setattr(screenmirrored, "get_pyglet_display", lambda: display)
    monkeypatch.setattr(screenmirrored, "_WindowManager", MagicMock())
    monkeypatch.setattr(screenmirrored.ScreenMirrored, "info", lambda **_: [[False] * 4])
    monkeypatch.setattr(screenmirrored.ScreenMirrored, "_set_phase_hw", lambda *_: None)
    monkeypatch.setattr(texasinstruments, "_WindowThread", MagicMock())
    screen = open_screen("slmsuite:texasinstruments.PLM?model_name=p47&display_number=0")
    levels = np.resize(RAMP, (1, 540, 960))
    show_frame(screen, levels)
    assert abs(np.exp(1j * (screen.slm.phase - 2 * np.pi / 256 * levels)).mean()) ** 2 > 0.96


def test_integers_reach_slmsuite_unchanged():
    screen = open_screen("slmsuite:simulated.SimulatedSLM?resolution=(256,2)&bitdepth=10")
    screen.slm.source["phase"] = np.ones((2, 256))
    show_frame(screen)
    assert np.array_equal(screen.slm.display[0], 4 * np.arange(256))
    with pytest.raises(ClientError, match="256 x 3 but"):
        show_frame(screen, np.resize(RAMP, (1, 3, 256)))


def test_camera_exposure_is_not_passed_to_constructor(monkeypatch):
    camera_class = MagicMock()
    monkeypatch.setattr("slmsuite.hardware.cameras.simulated.SimulatedCamera", camera_class)
    camera = open_camera("slmsuite:simulated.SimulatedCamera?exposure_s=0.002&bitdepth=12")
    camera_class.assert_called_once_with(bitdepth=12)
    assert camera.camera.exposure_s == 0.002
