"""The console's Files tab, in Chromium."""

import os
import re
from pathlib import Path

import pytest
from console_page import MARKUP
from playwright.sync_api import expect

pytestmark = [pytest.mark.host, pytest.mark.slow]

UPLOADS = re.compile("overwrite=")


class Files:
    def __init__(self, console, sandbox, scratch):
        self.console, self.page, self.sandbox, self.scratch = console, console.page, sandbox, scratch
        self.home = sandbox.sh("pwd")
        self.address = self.page.get_by_label("Directory", exact=True)
        self.dialog = self.page.get_by_role("dialog")

    def enter(self, path):
        self.address.fill(path)
        self.address.press("Enter")

    def lists(self, directory):
        expect(self.page.locator(".file-caption")).to_have_text(re.compile(f" in {re.escape(directory)}$"))

    def upload(self, **contents):
        for name, content in contents.items():
            (self.scratch / name).write_bytes(content)
        with self.page.expect_file_chooser() as chooser:
            self.console.click("Upload")
        chooser.value.set_files([self.scratch / name for name in contents])

    def transfer(self, name):
        row = self.page.get_by_role("region", name="Transfers").get_by_role("listitem")
        return row.filter(has=self.page.get_by_text(name, exact=True))

    def await_transfers(self):
        expect(self.page.get_by_role("region", name="Transfers")).to_have_count(0)

    def throttle(self, bytes_per_second):
        session = self.page.context.new_cdp_session(self.page)
        session.send("Network.enable")
        limits = {"offline": False, "latency": 0, "downloadThroughput": -1, "uploadThroughput": bytes_per_second}
        session.send("Network.emulateNetworkConditions", limits)
        return session

    def contents(self, directory):
        return {
            one["name"]: self.sandbox.read(one["path"]) for one in self.sandbox.files("list", path=directory)["entries"]
        }

    def refuses(self, name, why):
        self.console.click(name)
        expect(self.dialog.get_by_role("alert")).to_contain_text(why)
        expect(self.dialog).to_be_in_viewport()
        self.page.keyboard.press("Escape")


@pytest.fixture
def files(console, api, scratch):
    sandbox = api.create(name="work")
    sandbox.sh("mkdir first second; echo -n old >second/a; echo -n old >second/b")
    console.sign_in(api.key)
    console.open("work")
    console.open("Files")
    made = Files(console, sandbox, scratch)
    made.lists(made.home)
    return made


def test_an_upload_stays_in_the_directory_where_it_began(console, files):
    held = []
    console.page.route(UPLOADS, lambda route: held.append(route))

    def release(name):
        expect(files.transfer(name)).to_contain_text("first")
        while not held:
            console.page.evaluate("new Promise(requestAnimationFrame)")
        held.pop().continue_()
        expect(files.transfer(name)).to_contain_text("Uploaded.")

    console.click("first/")
    files.lists(f"{files.home}/first")
    files.upload(a=b"new a", b=b"new b", c=b"")
    console.click("Up")
    console.click("second/")
    console.page.get_by_label("User").select_option("root")
    files.lists(f"{files.home}/second")
    release("a")
    console.open("Details")
    release("b")
    console.open("Sandboxes")
    release("c")
    assert files.contents("first") == {"a": b"new a", "b": b"new b", "c": b""}
    assert files.contents("second") == {"a": b"old", "b": b"old"}
    assert files.sandbox.sh("find first -user root") == ""


def test_an_upload_shows_its_progress_and_can_be_cancelled(console, files):
    files.enter("first")
    files.lists(f"{files.home}/first")
    files.throttle(200_000)
    files.upload(large=bytes(64 << 20), skipped=b"x", small=b"kept")
    expect(files.transfer("large")).to_contain_text(re.compile(r"[1-9][\d.]* [KM]iB of 64 MiB"))
    assert 0 < files.transfer("large").get_by_role("progressbar").evaluate("bar => bar.value") < 1
    console.look("files-uploading")
    console.click("Cancel", files.transfer("skipped"))
    console.click("Cancel", files.transfer("large"))
    expect(console.row("small")).to_be_visible()
    files.await_transfers()

    files.upload(large=bytes(64 << 20), skipped=b"x")
    console.click("Cancel all")
    files.await_transfers()
    files.upload(large=bytes(64 << 20), skipped=b"x")
    with console.page.expect_event("requestfailed", lambda request: request.method == "PUT"):
        expect(files.transfer("large")).to_contain_text("of 64 MiB")
        console.click("Sign out")
    files.await_transfers()
    assert files.contents("first") == {"small": b"kept"}


def test_overwriting_needs_an_answer(console, files):
    files.enter("second")
    files.lists(f"{files.home}/second")
    files.upload(a=b"new", c=b"new")
    expect(files.dialog).to_contain_text("Replace a?")
    console.look("files-replace")
    console.click("Cancel", files.dialog)
    files.upload(a=b"new", b=b"new", d=b"new")
    console.click("Skip them")
    expect(console.row("d").filter(has_text="3 B")).to_have_count(3)
    assert files.contents("second") == {"a": b"old", "b": b"old", "d": b"new"}
    files.upload(a=b"new")
    console.click("Replace")
    expect(files.transfer("a")).to_contain_text("Uploaded.")
    assert files.contents("second") == {"a": b"new", "b": b"old", "d": b"new"}


def test_a_name_that_is_taken_after_the_listing_is_not_overwritten(console, files):
    def overtake(route):
        files.sandbox.put("first/raced", b"theirs")
        route.continue_()

    files.enter("first")
    files.lists(f"{files.home}/first")
    files.sandbox.sh("echo -n theirs >first/stale; ln -s ../elsewhere first/link; mkdir first/folder")
    console.page.route(UPLOADS, overtake, times=1)
    files.upload(stale=b"mine", raced=bytes(4 << 20), link=b"mine", folder=b"mine")
    for name in ("stale", "raced"):
        expect(files.transfer(name)).to_contain_text("A file has this name already.")
        assert files.sandbox.read(f"first/{name}") == b"theirs"
    expect(files.transfer("link")).to_contain_text("This name is a link to ../elsewhere.")
    expect(files.transfer("folder")).to_contain_text("A directory has this name.")
    console.look("files-questions")
    for name, answer in (("stale", "Skip"), ("link", "Skip"), ("folder", "Dismiss"), ("raced", "Replace")):
        console.click(answer, files.transfer(name))
    files.await_transfers()
    assert files.sandbox.sh("cat first/stale; wc -c <first/raced; ls") == f"theirs{4 << 20}\nfirst\nsecond"


def test_an_upload_goes_to_the_listed_directory_and_makes_none(console, files):
    files.enter("first")
    files.lists(f"{files.home}/first")
    files.enter("../secnod")
    console.see(f"“{files.home}/secnod” does not exist.")
    console.look("files-mistyped")
    files.upload(one=b"1")
    expect(console.row("one")).to_be_visible()
    files.address.fill("/tmp")
    files.upload(two=b"2")
    expect(console.row("two")).to_be_visible()
    expect(files.address).to_have_value(f"{files.home}/first")
    assert files.contents("first") == {"one": b"1", "two": b"2"}

    files.sandbox.sh("rm -r first")
    files.upload(three=b"3")
    expect(files.transfer("three")).to_contain_text("no longer exists")
    assert files.sandbox.sh("ls") == "second"
    files.sandbox.sh("mkdir first")
    console.click("Retry")
    expect(console.row("three")).to_be_visible()


def test_a_tilde_is_the_chosen_users_home(console, files):
    files.enter("/etc")
    files.lists("/etc")
    files.enter("~/first/")
    files.lists(f"{files.home}/first")
    files.enter(" ~ ")
    files.lists(files.home)
    files.upload(note=b"x")
    expect(console.row("note")).to_be_visible()
    assert files.sandbox.sh("ls ~") == "first\nnote\nsecond"
    console.page.get_by_label("User").select_option("root")
    files.enter("~")
    files.lists("/root")
    console.page.get_by_label("User").select_option("")
    console.see("Permission denied")
    expect(console.page.get_by_label("User")).to_have_value("root")


def test_a_listing_that_arrives_leaves_what_is_being_typed(console, files):
    def type_meanwhile(route):
        files.address.fill("/et")
        route.continue_()

    console.page.route(re.compile("files:list"), type_meanwhile, times=1)
    console.click("first/")
    files.lists(f"{files.home}/first")
    expect(files.address).to_have_value("/et")


def test_a_change_of_user_does_not_undo_a_move_that_is_under_way(console, files):
    console.page.route(re.compile("files:list"), lambda route: None, times=1)
    with console.page.expect_request(re.compile("files:list")):
        console.click("second/")
    console.page.get_by_label("User").select_option("root")
    files.lists(f"{files.home}/second")


def test_a_link_opens_what_it_leads_to_or_says_that_it_is_broken(console, files):
    files.enter("/etc")
    console.click("os-release")
    expect(files.dialog.locator("pre")).to_have_text(files.sandbox.read("/etc/os-release").decode())
    console.look("files-link")
    with console.page.expect_download() as download:
        console.click("Download", files.dialog)
    assert download.value.suggested_filename == "os-release"
    assert Path(download.value.path()).read_bytes() == files.sandbox.read("/etc/os-release")
    console.click("Close")

    files.sandbox.sh("touch first/{100..199}; cd first; ln -s gone zbroken; ln -s zloop zloop; ln -s ../second zdir")
    files.enter("~/first")
    files.refuses("zbroken", "“zbroken” is a broken link: “gone” does not exist.")
    files.refuses("zloop", "leads in a circle")
    console.click("zdir")
    files.lists(f"{files.home}/first/zdir")
    expect(files.page.locator(".file-caption")).to_be_in_viewport()
    files.enter("/etc/os-release")
    expect(files.dialog.locator("pre")).to_contain_text("Debian")
    files.lists("/etc")


def test_special_and_huge_files_and_directories_do_not_hang_the_page(console, files):
    files.sandbox.sh(
        "mkfifo pipe; ln -s /dev/zero zeros; ln -s /proc/kallsyms symbols; ln -s /proc/self/mem unreadable; "
        "yes | head -c 1M >huge; truncate -s 100G huge; cp /bin/true program; cd first; seq 1001 2200 | xargs touch"
    )
    console.click("Refresh")
    for name in ("pipe", "zeros"):
        files.refuses(name, "is a device, a pipe or a socket")
    files.refuses("unreadable", re.compile("."))
    for name, shown in (("huge", "first 256 KiB"), ("symbols", "first 256 KiB"), ("program", "This is not text.")):
        console.click(name)
        expect(files.dialog).to_contain_text(shown)
        console.click("Close")
    console.click("Download", console.row("huge"))
    expect(files.transfer("huge")).to_contain_text("Use berth cp")
    console.click("Dismiss")

    held = []
    console.page.route(re.compile("files:read"), lambda route: held.append(route))
    with console.page.expect_request(re.compile("files:read")):
        console.click("program")
    console.see("Loading…")
    console.click("first/")
    console.see("The first 1000 entries")
    console.page.locator("button", has_text="Show more").click()
    console.see("1200 entries")
    expect(files.dialog).to_have_count(0)


def test_the_directory_and_the_user_are_in_the_url(console, files):
    name = f"é #?&%+ {MARKUP}"
    files.sandbox.files("mkdir", path=name)
    files.sandbox.sh(r"mkdir $'\xff'; touch $'\xff'/inside")
    console.page.get_by_label("User").select_option("root")
    console.click(f"{name}/")
    files.lists(f"{files.home}/{name}")
    console.open("Details")
    console.page.go_back()
    files.lists(f"{files.home}/{name}")
    expect(console.page.get_by_label("User")).to_have_value("root")
    console.look("files-empty")

    console.click("Up")
    console.click(r"\xff/")
    expect(console.row("inside")).to_be_visible()
    console.page.reload()
    expect(console.row("inside")).to_be_visible()
    files.upload(added=(content := os.urandom(1000)))
    expect(console.row("added")).to_be_visible()
    assert files.sandbox.exec(r"cat $'\xff'/added").stdout == content

    console.page.goto(f"{console.url}/console#/sandboxes/{files.sandbox.id}/files?path=/nowhere")
    console.see("“/nowhere” does not exist.")
    expect(console.page.get_by_role("button", name="Upload")).to_be_disabled()
    files.enter("~")
    console.click("New directory")
    console.submit("Create", name="first")
    console.see("Name is in use")
    console.submit("Create", name="third")
    console.click("Delete", console.row("third/"))
    console.submit("Delete")
    expect(console.row("third/")).to_have_count(0)
    assert files.sandbox.exec("test -e third").code == 1
