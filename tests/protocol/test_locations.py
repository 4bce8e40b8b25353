from piewf_protocol.locations import encodable_variables, socket_path


def test_each_store_has_a_socket_of_its_own_however_it_is_spelled(tmp_path):
    (tmp_path / "link").symlink_to(tmp_path / "one")

    def socket(store):
        return socket_path({"HOME": str(tmp_path), "PIEWF_HOME": store})

    assert socket("~/one") == socket(f"{tmp_path}/link/") != socket("~/two")


def test_the_socket_path_is_short_whatever_the_folders_are(tmp_path):
    (deep := tmp_path / ("deep" * 40)).mkdir()

    assert len(str(socket_path({"PIEWF_HOME": str(deep), "XDG_RUNTIME_DIR": str(deep)}))) < 80


def test_a_variable_that_cannot_be_passed_on_is_left_out():
    assert encodable_variables({"OK": "é", "STRAY": "\udcff", "A=B": "x", "": "x"}) == {"OK": "é"}
