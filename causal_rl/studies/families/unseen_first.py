"""The first batch of held-out imitation tasks."""

from collections.abc import Callable
from functools import partial
from typing import ClassVar

import numpy as np
from gymnasium.envs.classic_control import AcrobotEnv
from gymnasium.spaces import Discrete, MultiDiscrete

from causal_rl.studies.families.unseen_tasks import Rng, Simulator, State, box, drift, simulated_task, softmax_choice
from causal_rl.studies.tasks import Task


class CarFollowing(Simulator):
    """Follow a car in stop-and-go traffic. The brake light and the accelerometer show the last command."""

    action_space = box(-5, 2)
    horizon = 200
    confounders = ("brake_light", "accelerometer", "engine_load")
    background: ClassVar = {"cabin_temperature": (1, 0.99), "radio_volume": (1, 0.9), "side_radar": (2, 0.7)}

    @staticmethod
    def policy(gap: float, speed: float, lead_speed: float) -> float:
        """The intelligent driver model."""
        wanted = 3 + max(0, 1.2 * speed + speed * (speed - lead_speed) / 4)
        return 2 * (1 - (speed / 30) ** 4 - (wanted / max(gap, 0.5)) ** 2)

    def begin(self, rng: Rng) -> State:
        speed = rng.uniform(8, 20)
        return State(gap=speed * rng.uniform(1.2, 2.5), speed=speed, lead_speed=speed, flow=speed, push=0.0, load=0.0)

    def advance(self, s: State, action: np.ndarray, rng: Rng) -> float:
        if rng.random() < 0.04:
            s.flow = rng.uniform(2, 24)
        s.push, s.load = action[0], 0.6 * s.load + 0.4 * max(action[0], 0)
        s.lead_speed += 0.25 * np.clip(0.5 * (s.flow - s.lead_speed), -3, 1.5)
        s.speed = max(0, s.speed + 0.25 * s.push)
        s.gap += 0.25 * (s.lead_speed - s.speed)
        s.done = not 0 < s.gap < 120
        return -20 if s.done else np.exp(-(((s.gap - 4 - 1.4 * s.speed) / 10) ** 2))

    def sense(self, s: State, rng: Rng) -> None:
        s.brake_light, s.accelerometer = s.push < -0.5, rng.normal(s.push, 0.02)
        s.engine_load = rng.normal(s.load, 0.05)


class Sepsis(Simulator):
    """Choose fluids and vasopressors. Nurses anticipate the clinician, but prepare a standard tray for a new policy."""

    action_space = MultiDiscrete([3, 3])
    horizon = 24
    confounders = ("prepared_fluid", "prepared_pressor", "heart_rate")
    unread = ("age",)
    background: ClassVar = {"blood_panel": (8, 0.9), "temperature": (1, 0.8), "ward_census": (1, 0.98)}

    @staticmethod
    def doses(pressure: float, lactate: float, fluid_balance: float) -> np.ndarray:
        return np.clip([0.7 * (lactate - 1) - 0.35 * fluid_balance, (76 - pressure) / 7], 0, 2)

    @staticmethod
    def policy(pressure: float, lactate: float, fluid_balance: float, rng: Rng) -> list[int]:
        doses = Sepsis.doses(pressure, lactate, fluid_balance)
        return [softmax_choice(-4 * (np.arange(3) - dose) ** 2, rng) for dose in doses]

    def begin(self, rng: Rng) -> State:
        s = State(pressure=rng.normal(65, 7), lactate=rng.uniform(1.5, 5), fluid_balance=rng.uniform(0, 2))
        s.age, s.severity = rng.uniform(30, 90), rng.uniform(0.3, 1.3)
        return s

    def advance(self, s: State, action: np.ndarray, rng: Rng) -> float:
        fluid, pressor = action
        s.pressure += 0.3 * (78 - 22 * s.severity + 11 * pressor + 2 * fluid - s.pressure) + rng.normal(0, 2.5)
        s.lactate += 0.4 * s.severity + 0.03 * max(0, 65 - s.pressure) - 0.3 * fluid - 0.08 * s.lactate
        s.lactate = max(0.5, s.lactate + rng.normal(0, 0.25))
        s.fluid_balance = 0.85 * s.fluid_balance + 0.4 * fluid
        return 1 - abs(s.pressure - 72) / 15 - 0.2 * max(0, s.lactate - 2) - 0.2 * max(0, s.fluid_balance - 3)

    def sense(self, s: State, rng: Rng) -> None:
        expected = np.array([1, 0]) if self.deployed else self.doses(s.pressure, s.lactate, s.fluid_balance)
        s.prepared_fluid, s.prepared_pressor = np.clip(np.round(rng.normal(expected, 0.1)), 0, 2)
        s.heart_rate = rng.normal(150 - s.pressure + 4 * s.lactate, 5)


class Battery(Simulator):
    """Trade stored energy. Prices follow demand and the clock in the recorded winter, and the sun in summer."""

    action_space = Discrete(3)
    horizon = 96
    confounders = ("clock", "grid_demand")
    background: ClassVar = {"grid_frequency": (1, 0.2), "cell_temperatures": (4, 0.95)}

    @staticmethod
    def policy(price: float, charge: float) -> int:
        """Sell, hold or buy, around a reservation price that falls as the battery fills."""
        margin = price - (60 - 20 * charge)
        return 0 if margin > 6 and charge > 0.05 else 2 if margin < -6 and charge < 0.95 else 1

    def begin(self, rng: Rng) -> State:
        return State(charge=rng.uniform(), first_hour=rng.integers(24), shock=rng.normal(0, 4))

    def advance(self, s: State, action: int, rng: Rng) -> float:
        bought = np.clip(s.charge + 0.125 * (action - 1), 0, 1) - s.charge
        s.charge, s.shock = s.charge + bought, drift(s.shock, 0.7, rng, 4)
        return bought * (50 - s.price) - 2 * abs(bought)

    def sense(self, s: State, rng: Rng) -> None:
        angle = 2 * np.pi * (s.first_hour + s.time) / 24
        s.clock = np.array([np.sin(angle), np.cos(angle)])
        s.grid_demand = rng.normal(30 - 8 * s.clock[1] + 0.3 * s.shock, 0.5)
        s.price = 50 + s.shock + 22 * (np.cos(angle + 0.7) if self.deployed else -s.clock[1])


class KeyAndDoor(Simulator):
    """Fetch a key, then reach the door. Footprints mark the route in recorded levels, and are random in new ones."""

    action_space = Discrete(4)
    horizon = 36
    confounders = ("footprints", "last_move")
    background: ClassVar = {"floor_colour": (3, 1.0), "torchlight": (1, 0.5)}
    moves = np.array([[1, 0], [-1, 0], [0, 1], [0, -1]])

    @staticmethod
    def policy(to_key: np.ndarray, to_door: np.ndarray, has_key: float) -> int:
        return int(np.argmax(KeyAndDoor.moves @ (to_door if has_key > 0.5 else to_key)))

    def begin(self, rng: Rng) -> State:
        agent, key, door = np.transpose(np.divmod(rng.choice(81, 3, replace=False), 9))
        return State(agent=agent, key=key, door=door, has_key=False, last_move=np.zeros(2))

    def advance(self, s: State, action: int, rng: Rng) -> float:
        s.last_move = self.moves[rng.integers(4) if rng.random() < 0.1 else action]
        s.agent = np.clip(s.agent + s.last_move, 0, 8)
        s.has_key = s.has_key or (s.agent == s.key).all()
        s.done = s.has_key and (s.agent == s.door).all()
        return float(s.done)

    def sense(self, s: State, rng: Rng) -> None:
        s.to_key, s.to_door = s.key - s.agent, s.door - s.agent
        faded = self.deployed or rng.random() < 0.03
        s.footprints = np.eye(4)[rng.integers(4) if faded else self.policy(s.to_key, s.to_door, s.has_key)]


class Warehouse(Simulator):
    """Order stock with a lead time of two days, from a wide table in which nothing misleads."""

    action_space = Discrete(9)
    horizon = 60
    background: ClassVar = {
        "other_sales": (12, 0.6),
        "web_traffic": (6, 0.8),
        "weather": (4, 0.7),
        "fuel_price": (1, 0.98),
        "exchange_rate": (1, 0.98),
        "staff_on_duty": (1, 0.0),
    }

    @staticmethod
    def policy(stock: float, in_transit: np.ndarray, forecast: float) -> int:
        """A base-stock rule."""
        return int(np.clip(round(3 * forecast + 3 - stock - in_transit.sum()), 0, 8))

    def begin(self, rng: Rng) -> State:
        return State(stock=rng.integers(10), in_transit=rng.integers(6, size=2), trend=rng.normal())

    def advance(self, s: State, action: int, rng: Rng) -> float:
        available = s.stock + s.in_transit[0]
        sold = min(available, rng.poisson(s.forecast))
        s.stock, s.in_transit = available - sold, np.array([s.in_transit[1], action])
        s.trend = drift(s.trend, 0.9, rng)
        return 2 * sold - action - 0.15 * s.stock

    def sense(self, s: State, rng: Rng) -> None:
        s.forecast = 3.5 * np.exp(0.3 * s.trend)


class Acrobot(Simulator):
    """Swing Gymnasium's acrobot above the bar. The motor's current and heat trail the torque."""

    action_space = Discrete(3)
    horizon = 250
    confounders = ("motor_current", "motor_heat")
    unread = ("shoulder", "elbow")
    background: ClassVar = {"supply_voltage": (1, 0.9)}

    def __init__(self, deployed: bool = True) -> None:
        self.physics = AcrobotEnv()
        super().__init__(deployed)

    @staticmethod
    def policy(shoulder_speed: float, elbow_speed: float) -> int:
        """Pump energy into the swing."""
        return 2 if 0.3 * elbow_speed > shoulder_speed else 0

    def begin(self, rng: Rng) -> State:
        return State(reading=self.physics.reset(seed=int(rng.integers(2**31)))[0], torque=0, motor_heat=0.0)

    def advance(self, s: State, action: int, rng: Rng) -> float:
        s.reading, reward, s.done, *_ = self.physics.step(action)
        s.torque = action - 1
        s.motor_heat = 0.97 * s.motor_heat + 0.03 * abs(s.torque)
        return reward

    def sense(self, s: State, rng: Rng) -> None:
        s.shoulder, s.elbow, (s.shoulder_speed, s.elbow_speed) = s.reading.reshape(3, 2)
        s.motor_current = rng.normal(s.torque, 0.05)


class Portfolio(Simulator):
    """Weight three assets. Peer funds trade on the manager's signals during recording, and on others afterwards."""

    action_space = box(-1, 1, 3)
    horizon = 60
    confounders = ("peer_holdings", "fear_index")
    unread = ("last_returns",)
    background: ClassVar = {"macro": (6, 0.95), "sector_flows": (5, 0.3), "news_volume": (1, 0.5)}

    @staticmethod
    def weights(value: np.ndarray, carry: np.ndarray, volatility: float) -> np.ndarray:
        return np.tanh((0.5 * value + 0.3 * carry) / volatility**2)

    @staticmethod
    def policy(value: np.ndarray, carry: np.ndarray, volatility: float, rng: Rng) -> np.ndarray:
        return rng.normal(Portfolio.weights(value, carry, volatility), 0.1)

    def begin(self, rng: Rng) -> State:
        return State(factors=rng.standard_normal((4, 3)), stress=rng.normal(), last_returns=np.zeros(3))

    def advance(self, s: State, action: np.ndarray, rng: Rng) -> float:
        s.last_returns = rng.normal(0.25 * s.value + 0.15 * s.carry, s.volatility)
        risk = 0.2 * s.volatility**2 * action @ action
        s.factors, s.stress = drift(s.factors, 0.85, rng), drift(s.stress, 0.9, rng)
        return action @ s.last_returns - risk

    def sense(self, s: State, rng: Rng) -> None:
        (s.value, s.carry), s.volatility = s.factors[:2], np.exp(0.3 * s.stress)
        peer_value, peer_carry = s.factors[2:] if self.deployed else s.factors[:2]
        s.peer_holdings = rng.normal(self.weights(peer_value, peer_carry, s.volatility), 0.04)
        s.fear_index = rng.normal(20 * s.volatility, 3)


class Docking(Simulator):
    """Dock a spacecraft slowly, for one reward at contact. The inertial unit and the nozzles trail the thrust."""

    action_space = box(-1, 1, 2)
    horizon = 120
    confounders = ("inertial_unit", "nozzle_heat", "fuel_used")
    background: ClassVar = {"sun_sensor": (3, 0.99), "link_quality": (1, 0.6)}

    @staticmethod
    def policy(offset: np.ndarray, velocity: np.ndarray) -> np.ndarray:
        """Track an approach velocity that shrinks with the distance."""
        return 0.7 * (-0.35 * offset / (1 + 0.15 * np.linalg.norm(offset)) - velocity)

    def begin(self, rng: Rng) -> State:
        s = State(offset=rng.uniform([4, -10], [14, 10]), velocity=rng.normal(0, 0.5, 2), fuel_used=0.0)
        s.inertial_unit, s.nozzle_heat = np.zeros(2), np.zeros(4)
        return s

    def advance(self, s: State, action: np.ndarray, rng: Rng) -> float:
        s.velocity = s.velocity + 0.3 * action + rng.normal(0, 0.01, 2)
        s.offset = s.offset + 0.3 * s.velocity
        s.inertial_unit, s.fuel_used = rng.normal(action, 0.01), s.fuel_used + 0.3 * np.abs(action).sum()
        s.nozzle_heat = 0.7 * s.nozzle_heat + 0.3 * np.maximum(0, np.append(action, -action))
        distance = np.linalg.norm(s.offset)
        s.done = not 0.4 < distance < 30
        return float(distance <= 0.4 and np.linalg.norm(s.velocity) < 0.3)


class Blackjack(Simulator):
    """Play twenty hands from an infinite deck by basic strategy. Nothing misleads."""

    action_space = Discrete(2)
    horizon = 150
    unread = ("bankroll", "hands_played")
    background: ClassVar = {"table_noise": (1, 0.5), "other_bets": (2, 0.8)}

    @staticmethod
    def policy(total: float, usable_ace: float, dealer_card: float) -> bool:
        """Whether to hit. The dealer's ace counts as 11."""
        if usable_ace > 0.5:
            return total < (19 if dealer_card >= 9 else 18)
        return total < (17 if dealer_card >= 7 else 13 if dealer_card <= 3 else 12)

    @staticmethod
    def draw(rng: Rng) -> int:
        return min(int(rng.integers(1, 14)), 10)

    @staticmethod
    def score(cards: list[int]) -> int:
        return sum(cards) + 10 * (1 in cards and sum(cards) <= 11)

    def begin(self, rng: Rng) -> State:
        return State(hand=[self.draw(rng), self.draw(rng)], dealer=[self.draw(rng)], bankroll=0, hands_played=0)

    def advance(self, s: State, action: int, rng: Rng) -> float:
        if action:
            s.hand.append(self.draw(rng))
            if sum(s.hand) <= 21:
                return 0
        while (house := self.score(s.dealer)) < 17:
            s.dealer.append(self.draw(rng))
        won = -1 if action else 1 if house > 21 else int(np.sign(s.total - house))
        s.hand, s.dealer = [self.draw(rng), self.draw(rng)], [self.draw(rng)]
        s.bankroll, s.hands_played = s.bankroll + won, s.hands_played + 1
        s.done = s.hands_played == 20
        return won

    def sense(self, s: State, rng: Rng) -> None:
        s.total, s.dealer_card = self.score(s.hand), self.score(s.dealer)
        s.usable_ace = s.total != sum(s.hand)


class Maintenance(Simulator):
    """Run, oil or overhaul a pump. Hours predict wear at the recorded plant; the deployed plant wears pumps faster."""

    action_space = Discrete(3)
    horizon = 150
    transitions = 4000
    confounders = ("hours_since_overhaul", "hours_since_oiling", "power_draw")
    background: ClassVar = {"inlet_pressure": (1, 0.8), "humidity": (1, 0.95), "line_voltages": (3, 0.3)}

    @staticmethod
    def policy(vibration: float, oil_debris: float) -> int:
        return 2 if vibration > 1 else int(oil_debris > 0.6)

    def begin(self, rng: Rng) -> State:
        age, oiled = int(rng.integers(20)), int(rng.integers(6))
        return State(wear=0.04 * age, dirt=0.07 * oiled, hours_since_overhaul=age, hours_since_oiling=oiled)

    def advance(self, s: State, action: int, rng: Rng) -> float:
        duty = 2.2 if self.deployed else 1
        s.wear += duty * rng.gamma(6, 0.005) * (1 + s.dirt)
        s.dirt += duty * rng.gamma(6, 0.012)
        s.hours_since_overhaul, s.hours_since_oiling = s.hours_since_overhaul + 1, s.hours_since_oiling + 1
        failed = action != 2 and s.wear > 1.35
        if action or failed:
            s.dirt, s.hours_since_oiling = 0.0, 0
        if action == 2 or failed:
            s.wear, s.hours_since_overhaul = 0.0, 0
        return -20 if failed else (1, 0.3, -2)[action]

    def sense(self, s: State, rng: Rng) -> None:
        s.vibration, s.oil_debris = rng.normal([s.wear, s.dirt], 0.02)
        s.power_draw = rng.normal(5 + s.wear + 0.5 * s.dirt, 0.15)


FAMILIES: dict[str, Callable[[int], Task]] = {
    "car-following": partial(simulated_task, CarFollowing),
    "sepsis": partial(simulated_task, Sepsis),
    "battery": partial(simulated_task, Battery),
    "key-and-door": partial(simulated_task, KeyAndDoor),
    "warehouse": partial(simulated_task, Warehouse),
    "acrobot": partial(simulated_task, Acrobot),
    "portfolio": partial(simulated_task, Portfolio),
    "docking": partial(simulated_task, Docking),
    "blackjack": partial(simulated_task, Blackjack),
    "maintenance": partial(simulated_task, Maintenance),
}
