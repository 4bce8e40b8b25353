from piewfd.system.files import remove_tree


def test_a_tree_is_removed_though_its_folders_are_read_only_and_a_links_target_stays(tmp_path):
    tree, outside = tmp_path / "tree", tmp_path / "outside"
    (tree / "locked" / "deeper").mkdir(parents=True)
    (tree / "locked" / "deeper" / "file").touch()
    outside.mkdir(mode=0o500)
    (tree / "link").symlink_to(outside)
    (tree / "locked" / "deeper").chmod(0o500)
    (tree / "locked").chmod(0o000)
    tree.chmod(0o500)

    remove_tree(tree, ignore_errors=False)

    assert list(tmp_path.iterdir()) == [outside]
    assert outside.stat().st_mode & 0o777 == 0o500
