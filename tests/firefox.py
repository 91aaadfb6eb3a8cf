"""Headless Firefox under Selenium, since Playwright drives only its own builds of it."""

import os
import socket
from contextlib import contextmanager

from selenium import webdriver
from selenium.common.exceptions import NoSuchElementException, StaleElementReferenceException
from selenium.webdriver.common.by import By
from selenium.webdriver.support.ui import Select, WebDriverWait

from tests.backends import program

PATIENCE_SECONDS = 120
OFFLINE = {
    "datareporting.healthreport.uploadEnabled": False,
    "datareporting.policy.dataSubmissionEnabled": False,
    "datareporting.usage.uploadEnabled": False,
    "toolkit.telemetry.enabled": False,
    "network.captive-portal-service.enabled": False,
    "network.connectivity-service.enabled": False,
    "network.dns.disabled": True,
    "network.trr.mode": 5,  # No DNS over HTTPS.
    "network.proxy.type": 1,  # Manual. Loopback addresses are exempt.
    "network.proxy.socks": "127.0.0.1",
    "network.proxy.socks5_remote_dns": True,
    "network.proxy.failover_direct": False,
    "network.proxy.allow_bypass": False,
}


@contextmanager
def firefox(downloads):
    """Gives a `Tab`. All but loopback goes to a proxy that refuses every connection."""
    options = webdriver.FirefoxOptions()
    options.binary_location, options.enable_bidi = program("firefox-esr"), True
    options.add_argument("-headless")
    options.unhandled_prompt_behavior = "ignore"  # A test answers a confirmation itself.
    environment = os.environ | {"MOZ_DISABLE_NONLOCAL_CONNECTIONS": "1"}
    service = webdriver.FirefoxService(program("geckodriver"), env=environment)
    with socket.socket() as proxy:
        proxy.bind(("127.0.0.1", 0))
        options.preferences.update(
            OFFLINE
            | {"network.proxy.socks_port": proxy.getsockname()[1]}
            | {"browser.download.folderList": 2, "browser.download.dir": str(downloads)}
        )
        with webdriver.Firefox(options, service) as driver:
            yield Tab(driver)


class Tab:
    """Finds things by their visible text, which may hold no double quote, and waits for them."""

    def __init__(self, driver):
        self.driver, self.script_errors = driver, []
        driver.script.add_javascript_error_handler(lambda error: self.script_errors.append(error))
        passing = NoSuchElementException, StaleElementReferenceException
        self._wait = WebDriverWait(driver, PATIENCE_SECONDS, 0.1, passing)

    def find(self, xpath):
        """The first visible match, once the page's scripts have run."""

        def found(driver):
            visible = [e for e in driver.find_elements(By.XPATH, xpath) if e.is_displayed()]
            is_loaded = driver.execute_script("return document.readyState") == "complete"
            return is_loaded and visible and visible[0]

        return self._wait.until(found, f"The page shows no {xpath}")

    def see(self, text, within="body"):
        return self.find(f'//{within}[contains(normalize-space(), "{text}")]')

    def field(self, label):
        labelled = f'//label[starts-with(normalize-space(), "{label}")]'
        controls = "*[self::input or self::select or self::textarea]"
        return self.find(
            f'{labelled}//{controls} | //*[@id = {labelled}/@for] | //*[@aria-label = "{label}"]'
        )

    def fill(self, label, text):
        (field := self.field(label)).clear()
        field.send_keys(text)

    def choose(self, label, option):
        Select(self.field(label)).select_by_visible_text(option)

    def click(self, text):
        self.find(f'//*[self::a or self::button][normalize-space() = "{text}"]').click()

    def drop(self, prompt, file):
        self.see(prompt, "label").find_element(By.TAG_NAME, "input").send_keys(str(file))
